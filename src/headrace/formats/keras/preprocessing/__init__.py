"""What files hold for preprocessing layers. Importing this registers DenseFeatures."""

from headrace.formats.keras.preprocessing import feature_columns

__all__ = ["feature_columns"]
