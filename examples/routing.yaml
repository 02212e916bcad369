models:
  large: {provider: cloud, priority: 1, cost_per_k: 0.01, timeout_ms: 60000}
  small:
    provider: cloud
    priority: 2
    cost_per_k: 0.001
    timeout_ms: 20000
    fallback_prompt: Keep to what you are sure of, and say what you could not work out.

routes:
  - name: questions
    match: {intent: faq}
    target: small
    fallback: large
    template: We cannot answer right now. Please try again in a minute.
  - name: articles
    match: {intent: article}
    target: large
    fallback: small

default: {target: large, fallback: small}
escape_message: The assistant is unavailable. Please try again shortly.
