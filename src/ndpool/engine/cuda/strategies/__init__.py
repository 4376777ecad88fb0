"""Each strategy turns a Task into a Launch, or answers None. plan.py lists them in order of preference."""
