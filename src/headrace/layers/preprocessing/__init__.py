"""The preprocessing layers of Keras: categories, text, sound and the colours of images."""
