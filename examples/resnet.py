"""Swaps the pooling of microsoft/resnet-50 for ndpool's, and compares the two on a photograph.

Needs ndpool's cpu and torch extras, transformers and scikit-image. The weights come from Hugging Face.
"""

import argparse
import copy
import statistics
import time

import torch
from skimage import data, io
from transformers import ResNetForImageClassification

import ndpool

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]  # ImageNet's
BATCH, ROUNDS = 8, 15


def load_image(path):
    pixels = torch.from_numpy(io.imread(path)[..., :3] if path else data.chelsea()).permute(2, 0, 1) / 255
    return (
        (torch.nn.functional.interpolate(pixels[None], (224, 224), mode="bilinear") - MEAN) / DEVIATION
    ).contiguous()


def logits_and_gradient(model, image):
    image = image.clone().requires_grad_()
    logits = model(image).logits
    return logits, torch.autograd.grad(logits.max(), image)[0]


def pools(model):
    return [model.resnet.embedder.pooler, model.resnet.pooler]


def inputs_of_pools(model, image):
    seen = []
    hooks = [pool.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])) for pool in pools(model)]
    model(image)
    for hook in hooks:
        hook.remove()
    return [x.detach().repeat(BATCH, 1, 1, 1).requires_grad_() for x in seen]


def pooling_seconds(model, inputs):
    """Forward and backward through the pooling layers alone."""
    start = time.perf_counter()
    for pool, x in zip(pools(model), inputs, strict=True):
        y = pool(x)
        torch.autograd.grad(y, x, y)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="a colour photograph (default: scikit-image's cat)")
    image = load_image(parser.parse_args().image)
    original = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval().requires_grad_(False)
    swapped = ndpool.torch.replace_pools(copy.deepcopy(original))

    before, after = (logits_and_gradient(model, image) for model in (original, swapped))
    print(f"the photograph shows: {original.config.id2label[int(after[0].argmax())]}")
    for name, expected, actual in zip(("logits", "gradients"), before, after, strict=True):
        torch.testing.assert_close(actual, expected)
        print(f"{name} agree, within {(actual - expected).abs().max():.1e} of values up to {expected.abs().max():.2g}")

    inputs = inputs_of_pools(original, image)
    rounds = [[pooling_seconds(model, inputs) for model in (original, swapped)] for _ in range(ROUNDS)]
    theirs, ours = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"pooling and its gradient, batch {BATCH}: {theirs:.1f} ms before, {ours:.1f} ms after ({theirs / ours:.1f}x)"
    )


if __name__ == "__main__":
    main()
