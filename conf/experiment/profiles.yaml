# @package _global_
# The n-gram paper's study of composers, with its Table 3.
defaults:
  - override /words: paper_ngram
  - override /model: none
  - override /classifier: profile

grid:
  n: [2, 3, 4, 5, 6, 7, 9, 12]
  sizes: [100, 250, 500, 1000, 2500, 5000, 10000]
