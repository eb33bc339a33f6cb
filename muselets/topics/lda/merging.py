"""Merging the most alike topics, by Ward's rule on the Hellinger distances between them."""

import numpy as np

from .dirichlet import lanes_kernel
from .lanes import LANES, load, store, table


def merge_topics(piece_topics: np.ndarray, word_topics: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Both tables of counts with their columns summed into k. The tables given are overwritten."""
    many = word_topics.shape[1]
    products = table(many, many)
    _add_products(np.sqrt(np.maximum(word_topics, 0)), products)
    sizes = products.diagonal().astype(np.float64) + 1e-30
    costs = (1 - products / np.sqrt(np.outer(sizes, sizes))) / np.add.outer(1 / sizes, 1 / sizes)
    np.fill_diagonal(costs, np.inf)
    kept = list(range(many))
    while len(kept) > k:
        a, b = divmod(int(costs.argmin()), many)
        # Lance and Williams's update
        joined = (sizes[a] + sizes) * costs[a] + (sizes[b] + sizes) * costs[b] - sizes * costs[a, b]
        costs[a] = costs[:, a] = joined / (sizes[a] + sizes[b] + sizes)
        costs[b] = costs[:, b] = np.inf
        sizes[a] += sizes[b]
        kept.remove(b)
        piece_topics[:, a] += piece_topics[:, b]
        word_topics[:, a] += word_topics[:, b]
    return piece_topics.take(kept, axis=1), word_topics.take(kept, axis=1)


@lanes_kernel
def _add_products(roots: np.ndarray, products: np.ndarray) -> None:
    """roots.T @ roots. BLAS would round differently on each number of threads, and leave them spinning."""
    for word in range(len(roots)):
        for topic in range(len(products)):
            root = roots[word, topic]
            if root > 0:
                for j in range(0, roots.shape[1], LANES):
                    store(products, topic, j, load(products, topic, j) + root * load(roots, word, j))
