"""Networks, learners and what they share."""
