title: Robust Learning by Matching
author: the Robust Learning by Matching authors
copyright: "2026"

repository:
  # The one place for the repository's address (https://github.com/OWNER/NAME). The
  # Colab buttons and Colab's copies of the notebooks are made from it.
  url: ""
launch_buttons:
  colab_url: https://colab.research.google.com

only_build_toc_files: true
exclude_patterns:
  [_build, ".*", benchmarks, booktools, docs, robustlib, tests, venv, README.md,
   CONTRIBUTING.md]
execute:
  execute_notebooks: "off"
  stderr_output: error
bibtex_bibfiles: [book/references.bib]
parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

latex:
  latex_engine: xelatex
  latex_documents:
    targetname: book.tex

sphinx:
  recursive_update: true # or html_theme_options erases the launch buttons
  local_extensions:
    booktools.sphinx_extension: .
    booktools.printing: .
    booktools.navigation: .
  extra_extensions:
    - sphinx_proof
    - sphinx_exercise
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx.ext.viewcode
  config:
    html_theme_options:
      navbar_persistent: [] # or the menu button does nothing on a phone
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    copybutton_prompt_text: ">>> |\\.\\.\\. |\\.\\.\\.$"
    copybutton_prompt_is_regexp: true
    mathjax_path: mathjax/tex-chtml-full.js
    mathjax3_config:
      options:
        enableMenu: false # the menu loads files that this copy of MathJax lacks
    nb_mime_priority_overrides: # booktools.printing turns this HTML into tables
      - [latex, text/html, 25]
    latex_domain_indices: false
    latex_elements:
      papersize: a4paper
      printindex: ""
      makeindex: ""
      fncychap: ""
      fvset: \fvset{fontsize=\footnotesize}
      figure_align: H
      tableofcontents: \setcounter{tocdepth}{0}\sphinxtableofcontents\markboth{}{}
      extraclassoptions: openany,oneside
      preamble: |
        \AtBeginDocument{\setmathfont{TeX Gyre Pagella Math}}
        \AddToHook{env/tabular/begin}{\footnotesize}
        \AddToHook{env/tabulary/begin}{\footnotesize}
        \AddToHook{env/longtable/begin}{\footnotesize}
        \makeatletter % Sphinx's own column type, ragged
        \newcolumntype{\X}[2]{>{\raggedright\arraybackslash}p{\dimexpr(\linewidth
          -\spx@arrayrulewidth)*#1/#2-2\tabcolsep-\spx@arrayrulewidth\relax}}
        \makeatother
        \AddToHook{env/sphinxadmonition/before}{\needspace{6\baselineskip}}
        % Glyphs that the main fonts lack; make pdf names any others.
        \newfontfamily{\spare}{DejaVu Sans}[Scale=0.88]
        \newcommand{\borrow}[1]{\catcode`#1=\active\begingroup\lccode`~=`#1%
          \lowercase{\endgroup\protected\def~}{{\spare #1}}}
        \AddToHook{begindocument/end}{% after unicode-math, which claims some of them
          \borrow{✗}\borrow{ᵀ}\borrow{⁴}\borrow{₁}\borrow{₂}\borrow{ℓ}\borrow{ℜ}%
          \borrow{₀}\borrow{₊}\borrow{ᵢ}\borrow{ⱼ}\borrow{ₖ}\borrow{ₗ}\borrow{ₙ}%
          \borrow{ᵏ}\borrow{ⁿ}}
        % Chapters are short, so each opens with one line and not a third of a page.
        \titleformat{\chapter}[hang]{\raggedright\huge\bfseries}{\thechapter}{0.7em}{}
        \titlespacing*{\chapter}{0pt}{-24pt}{12pt}
        % The captions of the contents carry their own numbers.
        \let\numberedpart\part
        \renewcommand{\part}[1]{\clearpage\phantomsection
          \addcontentsline{toc}{part}{#1}\numberedpart*{#1}}
      fontpkg: |
        \setmainfont{TeX Gyre Pagella}
        \setsansfont{TeX Gyre Heros}
        \setmonofont{DejaVu Sans Mono}[Scale=0.88,HyphenChar=None]
    bibtex_reference_style: author_year
    bibtex_default_style: linked # in booktools.navigation
    nb_merge_streams: true
    prf_realtyp_to_countertyp: # one counter for all statements of a chapter
      definition: theorem
      lemma: theorem
      proposition: theorem
      corollary: theorem
    add_module_names: false
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_inherit_docstrings: false
    napoleon_use_ivar: true
    strip_signature_backslash: true # or a fitted attribute loses its underscore
    nitpick_ignore_regex: [["py:class", "(?!robustlib).*"]]
