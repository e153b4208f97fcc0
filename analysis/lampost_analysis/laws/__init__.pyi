from .fitting import FittedLaw as FittedLaw
from .statement import check_laws as check_laws
