"""VoteNet and ImVoteNet, for the points of a depth camera indoors."""
