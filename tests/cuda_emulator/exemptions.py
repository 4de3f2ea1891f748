"""The tests that `--device gpu` leaves out, because they are about the CPU alone.

Each reason is a difference that docs/gpu.md lists.
"""

from fnmatch import fnmatchcase

import pytest

_PATTERNS = {
    "NumPy shares the memory": """
        test_cases.py::test_a_source_outlives_the_shared_memory_*
        test_cases.py::test_exports_see_later_writes*
        test_ecosystem.py::test_pillow
        test_files.py::test_a_map_is_read_only_and_follows_the_file*
        test_concurrency.py::*
        test_exports.py::*
        test_fuzz.py::*
        test_gradients.py::test_a_collector_allows_numbers_only
        test_gradients.py::test_no_export_drops_a_derivative?from_dlpack?
        test_gradients.py::test_saved_inputs_may_be_overwritten?auto-True*
        test_interchange.py::test_asarray_is_a_writable_view*
        test_interchange.py::test_dlpack_*
        test_interchange.py::test_out_of_band_buffers_*
        test_interchange.py::test_reversed_axes_*
        test_interchange.py::test_the_array_interface_keeps_its_address
        test_jit.py::test_a_numpy_argument_that_is_also_captured
        test_jit.py::test_an_argument_that_is_also_captured?asarray?
        test_jit.py::test_arguments_that_share_memory*-array-*
        test_jit.py::test_elements_are_read_in_every_call*by_dlpack*
        test_jit.py::test_updates_in_place*-numpy-*
        test_managers.py::test_a_view_of_another_dtype_*
        test_numpy_programs.py::test_a_view_*
        test_numpy_programs.py::test_numpys_own_tools_take_our_arrays
        test_relabelling.py::test_assigning_a_shape_*-12000]
        test_relabelling.py::test_the_constructor_*
    """,
    "it names the CPU": """
        test_djl.py::test_copies_are_independent*
        test_djl.py::test_properties*
        test_djl.py::test_text_form*
        test_interchange.py::test_the_notebook_form_escapes_names
        test_managers.py::test_sub_managers_count_in_*
        test_standard.py::test_inspection
    """,
    "it watches the CPU's memory, kernels or shortcuts": """
        test_bounds.py::*
        test_essentials.py::test_cpu_*
        test_gradients.py::test_an_embedding_step_costs_*
        test_hot.py::*
        test_managers.py::test_closing_releases_memory_at_once*
        test_managers.py::test_cycles_reuse_the_same_buffers
        test_maths.py::*
        test_optim.py::test_a_sparse_step_copies_no_table*
        test_optim.py::test_a_step_is_one_kernel*
        test_profile.py::*
        test_public_calls.py::*
        test_routines.py::*
        test_shortcuts.py::*
        test_runtime*.py::* test_cache.py::* test_guard_pages.py::* test_targets.py::*
        test_sizes.py::*
        test_schedule.py::test_explain_runs_nothing_and_says_why
    """,
    "CuPy chooses the layout": "test_manipulation.py::test_layout_is_numpys*sort*",
    "it starts servers or processes, which use the CPU": """
        test_bench.py::* test_cli*.py::* test_demo.py::* test_examples.py::* test_remote.py::*
        test_dask.py::* test_kvstore.py::* test_mpi.py::* test_spark.py::*
        test_ports.py::* test_typing.py::*
    """,
}


def is_cpu_only(item):
    """A GPU works alike in every mode, and examples print the CPU's name."""
    mode = getattr(getattr(item, "callspec", None), "params", {}).get("mode", "auto")
    name = f"{item.path.name}::{item.name}"
    return (
        mode != "auto"
        or isinstance(item, pytest.DoctestItem)
        or any(fnmatchcase(name, x) for patterns in _PATTERNS.values() for x in patterns.split())
    )
