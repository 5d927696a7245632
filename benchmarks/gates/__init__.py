"""What the rollout gates catch, what that costs, and whether they let healthy revisions through."""
