"""Sampled negatives against all-tail training on FB15k-237, with every other setting the same."""

from common import graph, options, show, trained

args = options(__doc__, rank=64, epochs=4)
kg, rows = graph(args, "fb15k-237"), []
for name, negatives in (("sampled", 500), ("all tails", 0)):
    _, result = trained(
        f"fb15k-237-{name}",
        kg,
        fusion=False,
        hidden_channels=args.rank,
        epochs=args.epochs,
        tails_per_row=16,
        negatives=negatives,
    )
    rows.append({"training": name, "test MRR": result["test"]["mrr"], "minutes": result["minutes"]})
show(f"The default recipe, rank {args.rank}, {args.epochs} epochs", rows)
