format: jb-book
root: book/index
parts:
  - caption: Before you start
    chapters:
      - file: book/preface
      - file: book/report
      - file: book/notation
  - caption: A first look
    numbered: true
    chapters:
      - file: book/four-failures
      - file: book/refresher
      - file: book/settling
  - caption: "Part I: The matching principle"
    numbered: true
    chapters:
      - file: book/matching/drift
      - file: book/matching/water-filling
      - file: book/matching/t1-classical
      - file: book/matching/necessity
      - file: book/matching/deep
      - file: book/matching/controls
      - file: book/matching/estimating
      - file: book/matching/seven
      - file: book/matching/measuring
      - file: book/matching/lemma-c
      - file: book/matching/seven-methods
      - file: book/matching/out-of-scope
  - caption: "Part I: The thirteen blocks"
    numbered: true
    chapters:
      - file: book/matching/blocks
      - file: book/matching/t1-office
      - file: book/matching/t2a
      - file: book/matching/t2b
      - file: book/matching/t3a
      - file: book/matching/t3b
      - file: book/matching/t4a
      - file: book/matching/t4b
      - file: book/matching/t5a
      - file: book/matching/t5b
      - file: book/matching/t6a
      - file: book/matching/t6b
      - file: book/matching/t7a-reward
      - file: book/matching/t7a-dpo
      - file: book/matching/t7b
      - file: book/matching/penalty-or-views
      - file: book/matching/blocks-overview
  - caption: "Part II: Wasserstein batch matching"
    numbered: true
    chapters:
      - file: book/transport/robust-regression
      - file: book/transport/batch-matching
      - file: book/transport/noise-expansions
      - file: book/transport/sgd-bias
      - file: book/transport/annealing
      - file: book/transport/wbm-shuffled
      - file: book/transport/wbm-tables
      - file: book/transport/wbm-navier-stokes
      - file: book/transport/wbm-wave
      - file: book/transport/wbm-ett
      - file: book/transport/wbm-dro
      - file: book/transport/wbm-noisy-test
      - file: book/transport/wbm-batch-size
      - file: book/transport/wbm-limits
      - file: book/transport/which-loss
  - caption: "Part III: Label proportions"
    numbered: true
    chapters:
      - file: book/proportions/bags
      - file: book/proportions/moments
      - file: book/proportions/computing
      - file: book/proportions/identification
      - file: book/proportions/learning
      - file: book/proportions/likelihood
      - file: book/proportions/llp-strata
      - file: book/proportions/llp-grid
      - file: book/proportions/llp-pixels
      - file: book/proportions/llp-many-classes
      - file: book/proportions/llp-order
      - file: book/proportions/llp-collapse
      - file: book/proportions/llp-blood
      - file: book/proportions/llp-census
      - file: book/proportions/llp-gan
      - file: book/proportions/when-to-use
  - caption: "Part IV: Perceptual geodesics"
    numbered: true
    chapters:
      - file: book/geodesics/pullback
      - file: book/geodesics/shortest-paths
      - file: book/geodesics/counterfactuals
      - file: book/geodesics/networks
      - file: book/geodesics/pcg-interpolation
      - file: book/geodesics/pcg-comparison
      - file: book/geodesics/pcg-ablation
      - file: book/geodesics/pcg-judge
      - file: book/geodesics/when-to-use
  - caption: "Part V: The four together"
    numbered: true
    chapters:
      - file: book/together/one-geometry
      - file: book/together/matched-metric
      - file: book/together/one-relaxation
      - file: book/together/assignment-or-moments
      - file: book/together/capstone
      - file: book/together/open-problems
  - caption: On your own problem
    chapters:
      - file: book/recipes/which-method
      - file: book/recipes/fine-tune
      - file: book/recipes/forecaster
      - file: book/recipes/group-totals
      - file: book/recipes/explain
      - file: book/recipes/at-scale
  - caption: Reference
    chapters:
      - file: book/reference/glossary
      - file: book/reference/ledger
      - file: book/reference/scoreboard
      - file: book/reference/run-times
      - file: book/reference/speed
      - file: book/reference/api
        sections:
          - file: book/reference/api/matching
          - file: book/reference/api/transport
          - file: book/reference/api/proportions
          - file: book/reference/api/geodesics
          - file: book/reference/api/proofs
          - file: book/reference/api/lab
      - file: book/reference/data
      - file: book/reference/bibliography
