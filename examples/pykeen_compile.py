"""A PyKEEN pipeline, before and after CompilE. It needs the pykeen extra."""

import argparse
import logging

from pykeen.datasets import UMLS
from pykeen.pipeline import pipeline

from torch_kgcr import evaluate_links, read_graph
from torch_kgcr.nn import CompilE
from torch_kgcr.training.pykeen import with_regularizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=60)
epochs = parser.parse_args().epochs
logging.disable(logging.WARNING)
dataset = UMLS()
kg = read_graph(dataset)

for name, loop in (("without", "sLCWA"), ("with", with_regularizer(CompilE(kg.train)))):
    result = pipeline(
        dataset=dataset,
        model="ComplEx",
        model_kwargs={
            "embedding_dim": 50,
            "entity_initializer": "xavier_uniform",
            "relation_initializer": "xavier_uniform",
            "regularizer": None,
        },
        optimizer_kwargs={"lr": 0.01},
        training_loop=loop,
        training_kwargs={"num_epochs": epochs, "batch_size": 512},
        evaluation_kwargs={"batch_size": 256},
        random_seed=0,
        use_tqdm=False,
    )
    print(f"{name} CompilE: test MRR {evaluate_links(result.model, kg)['mrr']:.3f}")
