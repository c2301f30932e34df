"""The GPU vendors. To add one, write a module with a `DRIVER`, and name it below."""

from llmtop.sources.gpus import amd, apple, intel, nvidia
from llmtop.sources.gpus.driver import LibraryDriver, SysfsDriver

DRIVERS: tuple[LibraryDriver | SysfsDriver, ...] = (
    nvidia.DRIVER,
    amd.DRIVER,
    intel.DRIVER,
    apple.DRIVER,
)
