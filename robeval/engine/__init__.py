"""Plans a run, carries it out shard by shard, and judges what the attacks find."""
