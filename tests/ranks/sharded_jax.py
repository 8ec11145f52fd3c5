"""Prints the verdicts on a right and a wrong rule with a collective, on two devices of the CPU."""

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import ruletest
from ruletest.backends.jax._device import JaxDevice

jax.config.update("jax_num_cpu_devices", 2)


def verdict(mesh, mean):
    @jax.custom_vjp
    def centred(x):
        return x - jax.lax.pmean(x.mean(0), "i")

    centred.defvjp(lambda x: (centred(x), None), lambda _, g: (g - mean(g.mean(0)),))
    specs = P("i"), P()
    layer = jax.shard_map(lambda x, w: jnp.tanh(centred(x) @ w), mesh=mesh, in_specs=specs, out_specs=P("i"))
    arrays = jnp.sin(jnp.arange(12.0)).reshape(4, 3), jnp.cos(jnp.arange(15.0)).reshape(3, 5)
    args = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=True)]
    with jax.set_mesh(mesh):
        return ruletest.examine(jax.jit(layer), args, level="quick").verdict


for kind, most_host_entries in ((AxisType.Auto, 100), (AxisType.Explicit, 100), (AxisType.Explicit, 0)):
    JaxDevice.most_host_entries = most_host_entries
    mesh = jax.make_mesh((2,), ("i",), axis_types=(kind,))
    print(verdict(mesh, lambda g: jax.lax.pmean(g, "i")), verdict(mesh, lambda g: g))
