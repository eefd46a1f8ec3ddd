"""The traits of every bundled workload."""

from algoperf import workloads
from algoperf.definitions import load_definition, workload_names

ROWS = {
    base.base_name: workloads.traits_of(base) for base in map(load_definition, workload_names())
}
