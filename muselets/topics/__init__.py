"""Topic models: each turns a matrix of word counts into topics and the pieces' shares of them."""
