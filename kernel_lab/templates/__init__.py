"""Scan and reduction strategies, written in the tile language.

Each is a function of `Lines`, which says what to scan and how to reach it, and of the schedule
that was chosen. The compiler inlines it, so what is decided by those costs nothing.
"""

from collections.abc import Callable

from kernel_lab.ir.graph import KernelSchedule
from kernel_lab.templates.lines import Lines
from kernel_lab.templates.lookback import lookback
from kernel_lab.templates.planes import planes
from kernel_lab.templates.reduce import reduce
from kernel_lab.templates.rows_and_columns import whole_lines
from kernel_lab.templates.serial import serial
from kernel_lab.templates.sweep import sweep
from kernel_lab.templates.two_pass import two_pass

TEMPLATES: dict[str, Callable[[Lines, KernelSchedule], None]] = {
    "serial": serial,
    "rows": whole_lines,
    "columns": whole_lines,
    "planes": planes,
    "lookback": lookback,
    "two_pass": two_pass,
    "sweep": sweep,
    "reduce": reduce,
}
