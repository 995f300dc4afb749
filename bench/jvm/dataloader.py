"""For each directory named on standard input, prints the images a second of one shuffled PyTorch epoch."""

import importlib
import os
import random
import sys
import time
from collections.abc import Iterator

# Imported by name, so that the type checks do not need them installed.
numpy, torch, pillow = map(importlib.import_module, ("numpy", "torch", "PIL.Image"))


class Images:
    """Indexed by path, so that one set of workers serves all epochs, as in a long training run."""

    def __getitem__(self, path: str) -> object:
        with open(path, "rb") as file:
            return torch.from_numpy(numpy.array(pillow.open(file).convert("RGB")))


class Paths:
    directory = ""

    def __iter__(self) -> Iterator[str]:
        paths = sorted(entry.path for entry in os.scandir(self.directory))
        random.Random(1).shuffle(paths)
        return iter(paths)


def main() -> None:
    paths = Paths()
    loader = torch.utils.data.DataLoader(Images(), sampler=paths, batch_size=32, num_workers=8, persistent_workers=True)
    for line in sys.stdin:
        paths.directory = line.strip()
        start = time.perf_counter()
        count = sum(len(batch) for batch in loader)
        print(count / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
