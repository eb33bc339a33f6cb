"""What every trained model shares: devices, sparse batches, splits, held-out likelihood, the Trainer."""
