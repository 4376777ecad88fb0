"""The functions as users call them: arguments in, a Call out."""
