import pytest

triton = pytest.importorskip("triton")
grouping_kernels = pytest.importorskip("raydent.networks.grouping_kernels")


@pytest.mark.parametrize("name", ["farthest_points_kernel", "ball_query_kernel"])
def test_kernel_compiles_for_an_h100(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel, options = getattr(grouping_kernels, name), grouping_kernels.get_launch_options(2048)
    types = {"points": "*fp32", "centers": "*fp32", "indices": "*i64", "squared_radius": "fp32"}
    signature = {argument: types.get(argument, "i32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(
        kernel, signature | {"BLOCK": "constexpr"}, {"BLOCK": options.pop("BLOCK")}
    )
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    assert triton.compile(source, target=target, options=options).asm["cubin"]
