"""One rank of a job whose "nccl" groups are modelled. No other rank exists."""
