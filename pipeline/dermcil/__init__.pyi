# lazy_loader reads this file at run time, and supports only relative imports without renaming.
from .backbones.runtime import TorchRunner as TorchRunner
from .backbones.specs import BackboneRunner as BackboneRunner
from .core.errors import UserError as UserError
from .datasets.demo import generate as generate
from .datasets.fetch import fetch as fetch
from .datasets.prepare import prepare as prepare
from .evaluation.evaluation import evaluate as evaluate
from .extraction.extract import embed as embed
from .extraction.importing import import_embeddings as import_embeddings
from .learners.core.base import Learner as Learner
from .learners.registry import create_learner as create_learner
from .model.adaptation import adapt as adapt
from .model.adaptation import rename_domain as rename_domain
from .model.calibration import calibrate as calibrate
from .model.describe import info as info
from .model.learning import learn as learn
from .model.merging import merge as merge
from .model.prediction import predict as predict
from .scoring.score import score as score
from .storage.cache import read_cache as read_cache
from .storage.store import clear_store as clear_store
from .storage.store import get_store_directory as get_store_directory
from .storage.store import measure_store as measure_store
from .studies.frozen import few_labels as few_labels
from .studies.frozen import transfer as transfer
from .training.commands import finetune as finetune
from .training.commands import pretrain as pretrain
from .training.explain import explain as explain
from .workspace.configure import configure as configure
from .workspace.create import add_studies as add_studies
from .workspace.create import create_workspace as create_workspace
from .workspace.regression_check import compare as compare

__version__: str
