# A support assistant. The models, prices and traffic are simulated.
models:
  large:
    provider: cloud
    priority: 1
    context_window: 128000
    cost_per_k: 0.015
    timeout_ms: 20000
  medium:
    provider: cloud
    priority: 2
    context_window: 128000
    cost_per_k: 0.004
    timeout_ms: 10000
  small:
    provider: local
    priority: 3
    context_window: 128000
    cost_per_k: 0.0005
    timeout_ms: 5000
    fallback_prompt: Answer briefly, and say what you could not check.
  # Two candidates for ticket-summaries. Try each in a shadow run: one of them answers nonsense.
  mini:
    provider: cloud
    context_window: 128000
    cost_per_k: 0.001
    timeout_ms: 10000
  bargain:
    provider: cloud
    context_window: 128000
    cost_per_k: 0.0002
    timeout_ms: 10000

# Routes are tried from the top, and the first match wins.
routes:
  - name: quick-answers
    match: {intent: faq, est_input_tokens_lt: 2000}
    target: small
    fallback: medium

  - name: enterprise-cases
    note: Enterprise plans are promised the strongest model.
    match: {intent: troubleshoot, labels: {plan: enterprise}}
    target: large
    fallback: medium

  - name: troubleshooting
    note: Its scorer was trained on outcomes. In the playground, ask about a refund, then about an avatar.
    match: {intent: troubleshoot}
    gears:
      fast: small
      slow: large
      high: 0.726
      low: 0.7259
      hold_s: 0
      scorer: "v1:1f6f4323:RGGYOR-wiT5jwIo-PtaMPosHjT7JZ44-HYaOPlnSjj4s744-pa6PPlIekD6fq5A-iwyRPowXkT7IfJE-hbORPqJIkj6Cf5I-nv-SPmobkz4btZM-rgOUPmJ9lD5825U-ENiWPqZrlz58oZc-5LOYPvDkmD5nXZk-DtmZPup-mj4qCZs-QlubPmxSnD66s5w-kGGePuvfnj6_158-oNqkPlt2pz7MUAY_kaOUQJGjlEAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAC1vI1AAAAAAAAAAAAAAAAAJP6_QCT-v0AAAAAAAAAAAAAAAAAAAAAAZvgdPgAAAABQ-tNArkfhPQAAAAAAAAAA8_uoQPP7qEAAAAAAAAAAAAAAAAAAAAAAGoU-PQAAAAAVnqxAJ1oNOwAAAAAAAAAAHq-VPlXRBTtV0QU7AAAAAAAAAAAAAAAAAAAAACdtoroAAAAA17vmOiHbgD4AAAAAAAAAAAAAAAAZBUI6GQVCOgAAAAAAAAAAAAAAAAAAAAAhrGq6AAAAAB_z_zluON08AAAAAAAAAAAAAAAAAAAAABkFQjoAAAAAAAAAAAAAAAAAAAAAIaxqugAAAAAf8_85bjjdPAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAGAlK7AAAAAPYD9Ll6cGS-AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAASSxSOP-wFrsAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACmdxhBAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAIPYRQX9UlzcBuoxjA0HAaxchwgBbnukCPQ6SKkI0A0iawn-pq7rCQGrPAYK0KKugAoBo-3vC9C-M6IRATlvwRLqBpRPFQayIL0VzC9ydxbMtPcpF9D7vXwb0HjcdxzQ6XY8HgZWyrQef95ovSLM10sMJwZ-VecozPCPAioBMS2XKvQq37k1zOS6nDfrKSA5Ov3gI3M80BOsjjwBhS4wPQbONbA-f0LSyz_9WFfjQP25a6BH_Vw0gEtwjf7FS9BBG31N_TArrlX9WBQsW38yYmZf_tK6PGMBdsKFZAEWeGtmAaMNYGfMx_jUaORE5gJqzK8c4msBkzoFfdACCKx__tkVkoAB-efcgAb7U56BzH9tj4IB4EmMhXDkyCGGzEkrJ4YBHLj8jMxfFAePcP3HcJAGl7E6lNA_JPSU0HlRsJUBCOd1l9A5AQCa51Nap5xwlfjynsye2sCj_nw3JabMuM4Vqv5eQpyq8AbePKz9wpJSrAFj8_OtcK1KVLPQD04-tNDQ4Ni0cKfb8LTQAErSvX8NB_a-zIY2Q8TMH6bgxP32XbnF_vgarMj-z3BuydA0LgXO_SYLGc7MTKVg1X_zGejVBp6jI9kBiqEr3f2stcvd_Rfz4d79cTZs5gFEbPTmAXu74en9cphQ7HD4CXXvASBphu9wvElr8PN3LInwzNKI4_D01Fpk9X9F8C_3_sUv_fz9"
    fallback: medium

  - name: reply-drafts
    note: Insights compares the two models of this split.
    match: {intent: draft}
    split: {medium: 70, mini: 30}

  - name: ticket-summaries
    match: {intent: summarize}
    target: medium
    fallback: small

default:
  target: medium
  fallback: small
