"""Loading TensorFlow without its start-up chatter."""

import functools
import gc
import os
import sys


@functools.cache
def load_keras() -> None:
    """Imports Keras and its back end. Call it before anything that would import either."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow would otherwise take all of a GPU's memory, and leave none for the study's other processes.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # TensorFlow's C++ code writes to the descriptor before its log level is read.
    sys.stderr.flush()
    screen = os.dup(2)
    # The import makes millions of objects that all stay, and searching them for garbage takes a sixth of its time.
    collects = gc.isenabled()
    gc.disable()
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
            import keras

            keras.ops.zeros(())
    finally:
        os.dup2(screen, 2)
        os.close(screen)
        if collects:
            gc.enable()
