# What the replication report says of each paper.
matching:
  part: I
  title: The Matching Principle
  citation: rajput2026
  link: https://arxiv.org/abs/2605.22800
  held: >-
    In most blocks the published recipe beats plain training, and leaves less drift than
    its isotropic control. But that control can seldom be told from wrong directions, so
    the full ordering holds in few blocks, and less drift did not always mean less error.
    A plainer penalty on the outputs usually does better, and imitating or undoing the
    shift better still. In one of two tasks the penalty came into its own when the shift
    grew far beyond what had been measured.

transport:
  part: II
  title: Noise Tolerance of Distributionally Robust Learning
  citation: dakhmouche2026
  link: https://openreview.net/forum?id=mf35JXqWHS
  held: >-
    Under Cauchy noise the paper's loss beats the squared error, and with it CVaR and
    chi-square DRO, whose searches switched them off. Under Gaussian noise it wins on two
    tasks and loses on the fluid. The credit is mostly that of a divisor in its script,
    which does as well with no matching. The matching itself helped against additive noise
    chiefly in a model that overfitted badly, and the absolute error beat it everywhere.
    We found no tenfold saving, and no sign of robustness to noisy test inputs, though
    that claim stays open. Where labels are shuffled within known groups, matching wins
    unless it starts badly, and our annealed form makes that dependable.

proportions:
  part: III
  title: Rethinking Learning from Label Proportions via Moment Matching
  citation: ma2026
  link: https://arxiv.org/abs/2610.21262
  held: >-
    Moment matching beats most of the paper's rivals, and is first among them with a
    hundred classes. But with each loss at its own learning rate it is within a point of
    plain proportion matching, even in a network trained from pixels, and on frozen
    features of ten classes LLP-PVC beats it. In our short runs most of the rise with
    the order is the effect of a longer step, and we found no rescue of rare classes.
    The counts do hold more than their mean. In households of two, order two finds what
    the mean cannot. And our saddlepoint likelihood, which uses every order, beat the
    moments on average in every experiment on pictures.

geodesics:
  part: IV
  title: Counterfactual Explanations on Robust Perceptual Geodesics
  citation: zaher2026
  link: https://arxiv.org/abs/2601.18678
  held: >-
    PCG reaches the target class at a lower robust distance than the paper's rivals, all
    tuned, on every kind of picture. But it does not cross the semantic divide: a robust
    network and a language model that can see both reject most of its results, and the
    network rejects more of them than of plain descent's. A search with no path gets as
    near, and neither Phase 1 nor re-anchoring mattered. Our demand that the end be
    typical of its class usually convinces both, with or without the robust metric. Our
    generators are far weaker than the paper's.
