"""Class-incremental learning of skin diagnoses on frozen foundation models.

`__init__.pyi` lists the public names. Each is imported on first use, so `import dermcil` is fast.
"""

import lazy_loader

__version__ = "0.2.0.dev0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
