# The files are joined into one script, so tsc checks the names that they share.
root: true
extends: eslint:recommended
env: {browser: true, es2020: true}
parserOptions: {ecmaVersion: 2020}
rules:
  no-undef: off
  no-unused-vars: [error, {vars: local}]
  eqeqeq: error
  max-len: [error, 100]
  prefer-const: error
  quotes: [error, single]
  semi: error
