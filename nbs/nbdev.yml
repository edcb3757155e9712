project:
  output-dir: _docs

website:
  title: "ssfm_nb"
  site-url: "/"
  description: "Jump across an SDE in one network call: strong stochastic flow maps and neural stochastic flows in JAX"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
