"""The words of providers' error messages and API field names, which identify no prompt or reply."""

_WORDS = """
a able about above accepted access account accounts accessible across active additional address after again
against ago all allocated allow allowed already also always amount an and another anthropic any api apis are
argument arguments array as assistant at attempt audio auth authenticate authentication authorization
authorized automatically available aws azure backend bad balance base base64 be bearer because bedrock been
before being below between billing block blocked blocks body boolean both budget busy but by byte bytes cache
call called calls can cancelled cannot capacity center character characters chat check choice claude client
closed code com completion completions concurrent configuration configured connect connection console contact
contain contains content context control correct could count create created credential credentials credit
credits current currently daily data day days deadline decimal decommissioned decrease default deleted demand
denied deployed deployment deprecated detail details developer did disabled do docs document documentation
does doesn don down due during e each effort either else embedding embeddings empty enabled encoded
encountered endpoint engine enough entity error errors exceed exceeded exceeding exceeds exhausted exist
exists expected experiencing expired extra failed failure false fault few field fields file files filter
filtered find first flagged following for forbidden format found free from function functions g gateway gemini
get given go google got gpt greater had hard has have header headers help high higher hour how however http id
if image images immediately in include included incorrect increase index information input inputs instead
insufficient integer internal invalid is issue it item items its json just key keys large last later learn
least length less level levels limit limited limiting limits list load loading long longer low lower m
maintenance make malformed management many match max maximum may me medium message messages method mime min
minimum minute minutes missing mode model models modify moment month monthly more most ms must name need needs
network never new no non none not now null number object occurred of on once one only openai operation option
options or org organization other our out output over overloaded p param parameter parameters part past
payload payment pdf per permission permissions permitted persists plan plans platform please policy previous
problem process processing project prompt properties property provide provided provider purchase quota range
rate re reached read ready reason reasoning received redacted reduce refer refused region rejected request
requested requests require required requires reset resource resources response responses result resulted
retry returned revoked role rpd rpm s safety sales schema search second seconds see send sent server servers
service set should shortly signature size slow so something sorry specified spend status stop stream streaming
string subscription such support supported supports system t temperature temporarily temporary text than that
the there these thinking this through throttled tier time timed timeout to token tokens too tool tools top
total tpd tpm traffic triggering true try type types unable unauthorized unavailable unexpected unknown
unprocessable unrecognized unsupported until up upgrade uploaded upstream url us usage use used user using
valid validation value values verify version visit wait was we web went were when which while will window with
within without would wrong x xhigh yet you your
"""
ERROR_VOCABULARY = frozenset(_WORDS.split())
