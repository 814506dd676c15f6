from .jobs.catalogue_update import update_catalog as update_catalog
from .jobs.evaluation_report import evaluate as evaluate
from .jobs.training import train as train
