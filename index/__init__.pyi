from .core.errors import InputError as InputError
from .core.errors import Item2VecError as Item2VecError
from .core.errors import QualityError as QualityError
from .core.errors import UnknownItemError as UnknownItemError
from .serving.recommender import Recommender as Recommender
from .store.store import Store as Store
