"""Merges image embeddings into a batch of text, as a vision-language model does."""

import jax
import jax.numpy as jnp

import jax_maskops as mo

IMAGE_TOKEN = 0


def merge(table, tokens, patches, is_real):
    """The tokens' embeddings, with the next real image patch in place of each image token."""
    text = mo.at(table)[tokens].get()
    return mo.at(text)[tokens == IMAGE_TOKEN].set(mo.at(patches)[is_real])


def loss(*inputs):
    return jnp.sum(merge(*inputs) ** 2) / 2


def main():
    tokens = jnp.array([[5, 0, 0, 7], [0, 3, 9, 2]])
    table = jnp.arange(10.0)[:, None] * jnp.ones(64)  # token n is a row of n
    patches = jnp.array([[100.0, 200.0], [300.0, 400.0]])[..., None] * jnp.ones(64)
    is_real = jnp.array([[True, True], [True, False]])  # the second image is padded

    merged = jax.jit(merge)(table, tokens, patches, is_real)
    gradient = jax.jit(jax.grad(loss, argnums=2))(table, tokens, patches, is_real)
    print("merged, first feature:", merged[..., 0].tolist())
    print("gradient of each patch:", gradient[..., 0].ravel().tolist())
    try:
        mo.checked(jax.jit(merge))(table, tokens, patches, is_real.at[1].set(False))
    except mo.CheckError as error:
        print("without the second image:", error)


if __name__ == "__main__":
    main()
