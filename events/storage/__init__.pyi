from . import attribution as attribution
from . import database as database
from . import erasure as erasure
from . import experiments as experiments
from . import guests as guests
from . import journal as journal
from . import totals as totals
