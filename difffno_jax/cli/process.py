"""Process-wide settings that the `difffno` executable makes, and that a library call must not."""

import ctypes
import os
import platform
import re
import signal
import socket
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from difffno_jax import storage
from difffno_jax.signals import STOP_SIGNALS
from difffno_jax.threads import CORE_COUNT

_MAX_CACHE_BYTES = 2**30
_CACHE_WARNING = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'")

# Parameter numbers of mallopt, from malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -4, -8
_MAX_SINGLE_ARENA_CORE_COUNT = 8  # on more cores, the compiler's threads would contend for its lock


def configure_compilation_cache() -> None:
    """Enables a size-limited JAX compilation cache. Call it before JAX is imported.

    A cache that the user configured with JAX_COMPILATION_CACHE_DIR keeps its settings and entries.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    cache_directory = storage.get_cache_directory("programs")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_directory)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MAX_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _remove_cache_entries_on_error(cache_directory)


def _remove_cache_entries_on_error(cache_directory: Path) -> None:
    """Replaces JAX's warning about a failed cache read or write with the removal of that function's entries.

    JAX writes entries non-atomically and never replaces one, so an entry truncated by a full disk or a killed
    process would cause a warning and a recompilation in every later run.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if match := _CACHE_WARNING.match(str(message)):
            with suppress(OSError):
                for entry in cache_directory.glob(f"{match[2]}-*"):
                    entry.unlink(missing_ok=True)
        else:
            show_warning(message, *args, **kwargs)

    warnings.filterwarnings("always", _CACHE_WARNING.pattern)
    warnings.showwarning = handle_warning


def exit_on_stop_signal() -> None:
    """Makes SIGINT and SIGTERM remove incomplete output files and end the process immediately.

    KeyboardInterrupt is unreliable for this: it is not raised until a running XLA call returns, and it is
    discarded if it occurs in a C library's callback. The wakeup descriptor has neither problem.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: None)

    def wait_for_signal() -> None:
        while (signal_number := receiver.recv(1)[0]) not in STOP_SIGNALS:
            pass
        try:
            storage.remove_temporary_files()
            print("\nInterrupted." if sys.stderr.isatty() else "Interrupted.", file=sys.stderr, flush=True)
        finally:
            os._exit(128 + signal_number)

    threading.Thread(target=wait_for_signal, daemon=True).start()


def keep_freed_memory() -> None:
    """Stops glibc from returning XLA's buffers to the kernel after each call, which causes page faults."""
    if platform.libc_ver()[0] != "glibc":
        return
    settings = {_M_TRIM_THRESHOLD: 2**31 - 1, _M_TOP_PAD: 2**27, _M_MMAP_MAX: 0}
    if CORE_COUNT <= _MAX_SINGLE_ARENA_CORE_COUNT:
        settings[_M_ARENA_MAX] = 1  # the other arenas map every buffer above 64 MiB anew
    for parameter, value in settings.items():
        ctypes.CDLL(None).mallopt(parameter, value)
