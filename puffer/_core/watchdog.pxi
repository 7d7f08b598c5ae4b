def mark_progress(int buffer=c.PUF_NO_BUFFER):
    """From now on this thread is inside that buffer's envs, or none, or is COMPUTING."""
    c.puf_activity_mark(buffer)


def progress_marks():
    """Grows whenever any thread makes progress."""
    return c.puf_activity_total()


def enter_phase(str phase):
    c.puf_watchdog_enter(phase.encode("utf-8", "replace"))


cdef bint watching = False


def start_watchdog():
    global watching
    c.puf_watchdog_start()
    watching = True


def trace_faults():
    """Has Python's traceback come before the watchdog's word on a crash or a stalled env."""
    import faulthandler
    import signal

    if watching:
        faulthandler.enable(2)
        faulthandler.register(signal.SIGURG, 2)


def watch_env(str name, double stall_seconds):
    c.puf_watchdog_name_env(name.encode("utf-8", "replace"))
    c.puf_watchdog_limit_stalls(stall_seconds)


def defer_signals(bint deferred):
    c.puf_watchdog_defer_signals(deferred)


def deferred_signal():
    return c.puf_watchdog_signal()
