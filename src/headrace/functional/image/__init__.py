"""`hr.image`: functions over images, laid out as [batch, height, width, channels]."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
