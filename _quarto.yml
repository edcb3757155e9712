project:
  type: website

filters: [site.lua]

format:
  html:
    theme:
      light: default
      dark: [default, dark.scss]
    respect-user-color-scheme: true
    highlight-style: a11y
    css: styles.css
    include-after-body: site_script.html
    toc: true
    html-math-method:
      method: katex
      url: /katex/
    code-overflow: wrap
    grid:
      body-width: 960px
      margin-width: 160px

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    # A pattern must have a * straight after its directory, or Quarto nests its pages under the directory's name.
    contents:
      - index.ipynb
      - 001_explore.ipynb
      - guide/002_choose.ipynb
      - section: "I. Brownian motion and SDEs"
        contents:
          - auto: brownian/*.ipynb
          - auto: sde/**/1*.ipynb
      - section: "II. Strong stochastic flow maps"
        contents: ssfm/*.ipynb
      - section: "III. Neural stochastic flows"
        contents: nsf/*.ipynb
      - section: "IV. Fitting and using models"
        contents:
          - auto: tasks/**/4*.ipynb
          - auto: inference/*.ipynb
      - section: "V. Experiments"
        contents: experiments/*.ipynb
      - section: Guides
        contents:
          - guide/601_your_data.ipynb
          - guide/602_open_training.ipynb
          - guide/603_gpu.ipynb
          - guide/604_papers.ipynb
      - section: Appendix
        contents:
          - section: Utilities
            contents: base/*.ipynb
          - section: Networks
            contents: nets/*.ipynb
          - section: Training
            contents: training/*.ipynb
          - section: Metrics
            contents: metrics/*.ipynb
          - section: Data
            contents: data/*.ipynb
          - section: Saved models
            contents: serialization/*.ipynb
          - section: Inside the solver
            contents: sde/**/7*.ipynb
          - section: Inside a fit
            contents: tasks/**/7*.ipynb
      - section: Reference
        contents:
          - 801_api.ipynb
          - 802_cli.ipynb
          - 803_plots.ipynb
          - 804_settings.ipynb
          - guide/805_limits.ipynb

metadata-files: [nbdev.yml]
