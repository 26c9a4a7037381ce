import keras
import numpy as np
import tensorflow as tf

from csiloop.components.core.numpy_call import numpy_call


def test_a_traced_call_has_the_declared_shapes_and_types_and_no_gradient():
    def sort_and_sum(x, absent):
        assert absent is None
        return {"sorted": np.sort(x), "sum": 1j * x.sum(axis=1, dtype=float)}

    declared = {"sum": keras.KerasTensor((None,), "complex64"), "sorted": keras.KerasTensor((None, 3), "float32")}
    traced = tf.function(lambda x: numpy_call(sort_and_sum, declared, x, None))
    traced = traced.get_concrete_function(tf.TensorSpec((None, 3)))
    assert traced.output_shapes == {"sum": [None], "sorted": [None, 3]}
    x = tf.Variable([[3.0, 1, 2]])
    with tf.GradientTape() as tape:
        result = traced(x)
        total = tf.reduce_sum(result["sorted"] * x)
    assert result["sum"].dtype == tf.complex64
    assert result["sum"].numpy().tolist() == [6j]
    assert tape.gradient(total, x).numpy().tolist() == [[1, 2, 3]]
