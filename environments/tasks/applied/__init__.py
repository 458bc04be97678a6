"""Problems that a practitioner might bring, each with a fixed rule to compare a learner with."""
