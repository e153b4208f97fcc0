from .fitting import FittedLaw as FittedLaw
from .fitting import fit_law as fit_law
from .statement import check_laws as check_laws
