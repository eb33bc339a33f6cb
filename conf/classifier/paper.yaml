# The five of the dictionary paper. Set their options as in classifier.svm.cost=10.
defaults:
  - knn@knn
  - svm@svm
  - forest@forest
  - pca_mlp@pca_mlp
  - pda@pda
