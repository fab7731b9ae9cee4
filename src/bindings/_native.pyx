# cython: language_level=3, binding=False, auto_pickle=False, autotestdict=False
# cython: embedsignature=True, embedsignature.format=clinic
# cython: boundscheck=False, wraparound=False, freethreading_compatible=True
"""The native backend. Import its classes from lamport_core."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint8_t, uint16_t, uint64_t

from lamport_core import _pickling
from lamport_core._common import batches, checks, error_messages, hybrid, signatures

include "arguments.pxi"
include "stamp.pxi"
include "counter.pxi"
include "batch.pxi"
include "fork.pxi"
include "clock.pxi"
include "file_clock.pxi"
include "hybrid_stamp.pxi"
include "hybrid_clock.pxi"
include "int_clock.pxi"
include "kombu_counter.pxi"
include "order.pxi"
include "log_scan.pxi"
include "log_unwrap.pxi"
include "log_table.pxi"
include "log_graph.pxi"
include "log_merge.pxi"
include "vector_log.pxi"
