"""Prints the verdicts on a right and a wrong rule with a collective, on two devices of the CPU."""

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import ruletest
from ruletest.backends.jax._device import JaxDevice

jax.config.update("jax_num_cpu_devices", 2)


def verdict(mesh, mean, judge, check_vma=True):
    @jax.custom_vjp
    def centred(x):
        return x - jax.lax.pmean(x.mean(0), "i")

    centred.defvjp(lambda x: (centred(x), None), lambda _, g: (g - mean(g.mean(0)),))
    specs = P("i"), P()
    layer = jax.shard_map(
        lambda x, w: jnp.tanh(centred(x) @ w), mesh=mesh, in_specs=specs, out_specs=P("i"), check_vma=check_vma
    )
    arrays = jnp.sin(jnp.arange(12.0)).reshape(4, 3), jnp.cos(jnp.arange(15.0)).reshape(3, 5)
    args = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=True)]
    with jax.set_mesh(mesh):
        return judge(jax.jit(layer), args)


def checked(layer, args):
    return ruletest.examine(layer, args, level="quick").verdict


def audited(layer, args):
    with ruletest.audit(level="quick") as found:
        jax.grad(lambda x, w: layer(x, w).sum())(*args)
    [report] = found.reports.values()
    return report.verdict


def right(g):
    return jax.lax.pmean(g, "i")


def wrong(g):
    return g


mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,))
print(verdict(mesh, right, audited), verdict(mesh, wrong, audited), verdict(mesh, right, audited, check_vma=False))

for kind, most_host_entries in ((AxisType.Auto, 100), (AxisType.Explicit, 100), (AxisType.Explicit, 0)):
    JaxDevice.most_host_entries = most_host_entries
    mesh = jax.make_mesh((2,), ("i",), axis_types=(kind,))
    print(verdict(mesh, right, checked), verdict(mesh, wrong, checked))
