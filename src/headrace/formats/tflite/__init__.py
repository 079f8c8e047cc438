"""TensorFlow Lite's `.tflite` files, which LiteRT runs."""
