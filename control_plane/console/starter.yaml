# Each service binds a provider's name, here "cloud", to an address and a key.
# Prices are for 1,000 tokens, in US dollars unless `currency` names another.
models:
  large:
    provider: cloud
    model: your-large-model
    priority: 1
    context_window: 128000
    cost_per_k: 0.01
    timeout_ms: 120000
  small:
    provider: cloud
    model: your-small-model
    priority: 2
    context_window: 16000
    cost_per_k: 0.0005
    timeout_ms: 30000

# Routes are tried from the top, and the first match wins.
routes:
  - name: short-questions
    match: {intent: faq, est_input_tokens_lt: 2000}
    target: small
    fallback: large

default:
  target: large
  fallback: small
