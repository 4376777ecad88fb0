"""Work that is left to a thread, so that the caller hears Ctrl-C."""

import threading

import pytest

from ndpool.engine.finishing import on_a_thread, to_the_end
from tests.support.processes import script


def test_the_result_or_the_error_reaches_the_caller():
    assert on_a_thread(lambda: threading.current_thread().name, "helper") == "helper"
    with pytest.raises(ZeroDivisionError):
        to_the_end(lambda: 1 / 0)


def test_ctrl_c_at_any_point_of_the_wait_lets_the_thread_end():
    code = """
        import itertools, os, sys, threading
        from ndpool.engine.finishing import to_the_end

        for point in range(12):
            may_end, events = threading.Event(), itertools.count()
            def interrupt(frame, event, _):  # at calls and after them, where Python looks for signals
                if event in ("call", "c_return") and is_waiting(frame) and next(events) == point:
                    raise KeyboardInterrupt
            def is_waiting(frame):
                return frame and (frame.f_code.co_name == "wait_interruptibly" or is_waiting(frame.f_back))
            sys.setprofile(interrupt)
            try:
                to_the_end(may_end.wait)
            except KeyboardInterrupt:
                may_end.set()
            for thread in set(threading.enumerate()) - {threading.current_thread()}:
                thread.join(30)
                if thread.is_alive():
                    print("stuck at", point, flush=True)
                    os._exit(0)
        print("ended")
    """
    assert script(code) == "ended\n"
