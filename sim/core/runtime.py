"""Loading TensorFlow without its start-up chatter."""

import functools
import os
import sys


@functools.cache
def load_keras() -> None:
    """Imports Keras and its back end. Call it before anything that would import either."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow's C++ code writes to the descriptor before its log level is read.
    sys.stderr.flush()
    screen = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
            import keras

            keras.ops.zeros(())
    finally:
        os.dup2(screen, 2)
        os.close(screen)
