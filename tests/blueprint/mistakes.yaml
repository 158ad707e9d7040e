# Each blueprint is followed by its exact messages. They are read as if from bad.yaml.

empty:
  blueprint: |
    # nothing yet
  messages: |
    bad.yaml:1:1: the blueprint is empty; start with `nodes: [author, paper]`

not a mapping:
  blueprint: |
    - user
    - item
  messages: |
    bad.yaml:1:1: the blueprint is a list; write a mapping with `name: ...`, `nodes: ...`, `edges: ...` and so on

no nodes:
  blueprint: |
    edges: {}
  messages: |
    bad.yaml:1:1: the blueprint has no 'nodes'; add `nodes:` with a mapping of names, or a list of node types such as [author, paper]

empty nodes:
  blueprint: |
    nodes: []
  messages: |
    bad.yaml:1:8: nodes is an empty list; write a mapping of names, or a list of node types such as [author, paper]

tab:
  blueprint: |
    nodes:
    	user:
  messages: |
    bad.yaml:2:1: not valid YAML: found character '\t' that cannot start any token; indent with spaces, not tabs

open bracket:
  blueprint: |
    nodes: [user, item
    edges: {}
  messages: |
    bad.yaml:2:6: not valid YAML: while parsing a flow sequence from line 1, expected ',' or ']', but got ':'; close the bracket, and quote text that holds punctuation

two documents:
  blueprint: |
    nodes: [a]
    ---
    nodes: [b]
  messages: |
    bad.yaml:2:1: not valid YAML: expected a single document in the stream from line 1, but found another document; keep one blueprint in each file

python tag:
  blueprint: |
    nodes: !!python/tuple [a]
  messages: |
    bad.yaml:1:8: the YAML tag 'tag:yaml.org,2002:python/tuple' has no meaning here; remove it, or quote it

alias in itself:
  blueprint: |
    nodes: &all [a, *all]
  messages: |
    bad.yaml:1:17: the alias *all is inside its own anchor; write the value out

bad escape:
  blueprint: |
    nodes: ["\UFFFFFFFF"]
  messages: |
    bad.yaml:1:12: not valid YAML: this escape names no character; put text with backslashes in single quotes

half a character:
  blueprint: |
    nodes: ["\ud800"]
  messages: |
    bad.yaml:1:9: '\ud800' holds half a character; type it whole

node twice:
  blueprint: |
    nodes:
      user:
      item:
      user: {features: 3}
  messages: |
    bad.yaml:4:3: 'user' appears twice in nodes, first on line 2; remove or rename one

node twice in a list:
  blueprint: |
    nodes: [user, item, user]
  messages: |
    bad.yaml:1:21: 'user' appears twice in nodes, first on line 1; remove or rename one

section twice:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    edges: {rates: [user, item]}
  messages: |
    bad.yaml:3:1: 'edges' appears twice in the blueprint, first on line 2; remove or rename one

misspelt section:
  blueprint: |
    node: [user]
  messages: |
    bad.yaml:1:1: unknown key 'node' in the blueprint; did you mean 'nodes'?

no space after a colon:
  blueprint: |
    nodes:
      user: {features:3}
  messages: |
    bad.yaml:2:10: unknown key 'features:3' in nodes.user; put a space after the colon

bare width:
  blueprint: |
    nodes: {user: 334}
  messages: |
    bad.yaml:1:15: nodes.user is '334'; write a mapping with `features: ...`, or null

empty name:
  blueprint: |
    nodes: ['', user]
  messages: |
    bad.yaml:1:9: nodes[0] is empty; write the name of a node type

unknown node type:
  blueprint: |
    nodes: [author, paper]
    edges:
      writes: [author, papr]
  messages: |
    bad.yaml:3:20: edge type 'writes' names unknown node type 'papr'; did you mean 'paper'?

one namespace:
  blueprint: |
    nodes: [tag, item]
    edges: {tag: [tag, item]}
  messages: |
    bad.yaml:2:9: 'tag' is both a node type and an edge type; rename one

edge without brackets:
  blueprint: |
    nodes: [user, item]
    edges:
      buys: user, item
  messages: |
    bad.yaml:3:9: edges.buys is 'user, item'; write a list of node types such as [author, paper], or a mapping with `nodes: ...`, `features: ...`, `roles: ...` and so on

edge without slots:
  blueprint: |
    nodes: [user]
    edges: {e: [], f: {features: 2}}
  messages: |
    bad.yaml:2:12: edges.e is an empty list; write a list of node types such as [author, paper], or a mapping with `nodes: ...`, `features: ...`, `roles: ...` and so on
    bad.yaml:2:19: edges.f has no 'nodes'; add `nodes:` with a list of node types such as [author, paper]

too many slots:
  blueprint: |
    nodes: [a]
    edges: {e: [a, a, a, a, a, a, a, a, a, a, a, a, a, a]}
  messages: |
    bad.yaml:2:9: edge type 'e' has 14 slots, and the limit is 13; make it a node type with an edge to each

symmetric across types:
  blueprint: |
    nodes: [a, b]
    edges: {e: {nodes: [a, b], symmetric: true}}
  messages: |
    bad.yaml:2:28: edge type 'e' is symmetric, which needs two slots of one node type; remove it, as models use both directions

roles:
  blueprint: |
    nodes: [a]
    edges:
      e: {nodes: [a, a], roles: [x]}
      f: {nodes: [a, a], roles: [x, x]}
  messages: |
    bad.yaml:3:22: edge type 'e' needs a role for each of its 2 slots, not 1; list them in the order of `nodes`
    bad.yaml:4:22: edge type 'f' repeats the role 'x'; rename one

too many operators:
  blueprint: |
    nodes: [a]
    edges:
      small: [a, a]
      big: [a, a, a, a, a, a]
  messages: |
    bad.yaml:4:3: the schema has 4,223,658 operators, and the limit is 250,000: edge type 'big' costs most, with 4,223,631; `operators: {diagonals: false}` leaves 13,442, or raise `operators.max_operators`

no pruning is enough:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    operators: {max_operators: 16}
  messages: |
    bad.yaml:2:29: the schema has 57 operators, and the limit is 16: edge type 'knows' costs most, with 39; even `operators: {diagonals: false, max_shared: 1}` leaves 38, so merge some types, or prune so and raise `operators.max_operators`

drop:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    operators:
      drop:
        - {source: buy, target: knows}
        - {source: knows, target: knows, signature: ab->ab}
        - {source: knows, target: knows, signature: ij->ji}
        - {source: buys, target: knows, signature: ab->ba}
        - {source: buys, target: user, signature: ab->ab}
        - {signature: abc->a}
        - {target: user, signature: a->a}
  messages: |
    bad.yaml:5:8: drop names unknown type 'buy'; did you mean 'buys'?
    bad.yaml:6:38: 'ab->ab' is the identity of 'knows', which always stays; remove it
    bad.yaml:7:38: no operator from 'knows' to 'knows' has the signature 'ij->ji'; did you mean 'ab->ba'?
    bad.yaml:8:37: no operator from 'buys' to 'knows' has the signature 'ab->ba', as 'b' stands for both 'item' and 'user'; `hgcompile ops` lists the signatures
    bad.yaml:9:36: no operator from 'buys' to 'user' has the signature 'ab->ab'; write a letter for each slot, as in 'ab->c'
    bad.yaml:10:8: no operator from any type to any type has the signature 'abc->a'; `hgcompile ops` lists the signatures
    bad.yaml:11:22: 'a->a' is the identity of 'user', which always stays; remove it

unordered:
  blueprint: |
    nodes: [n, m]
    edges:
      a: {nodes: [n, m], unordered: true}
      b: {nodes: [n, m, n], roles: [left, mid, right], unordered: [[left, mid], [0, rigt]]}
      c: {nodes: [n, n], unordered: [0, 1]}
      d: {nodes: [n, n], unordered: true, symmetric: true}
      e: {nodes: [n, n, n, n, n, n, n], unordered: true}
      f: {nodes: [n, n, m, m, m, m, m, m, m], unordered: [[0, 1]]}
      g: {nodes: [n, n], unordered: true}
    operators: {drop: [{source: g, target: g, signature: ab->ba}]}
  messages: |
    bad.yaml:3:22: edge type 'a' is unordered, which needs two slots of one node type; remove it, as models use both directions
    bad.yaml:4:71: a group of edge type 'b' mixes 'n' and 'm'; group only slots of one node type
    bad.yaml:4:78: slot '0' of edge type 'b' is listed twice; put it in one group, once
    bad.yaml:4:81: edge type 'b' has no slot 'rigt'; did you mean 'right'?
    bad.yaml:5:34: edges.c.unordered[0] is '0'; write a list of two or more slots, as in [[0, 2]]
    bad.yaml:5:37: edges.c.unordered[1] is '1'; write a list of two or more slots, as in [[0, 2]]
    bad.yaml:6:39: edge type 'd' is both symmetric, which stores both orders, and unordered, which stores one; remove one of the two
    bad.yaml:7:37: a row of edge type 'e' has 5,040 orders, and the limit is 720; make the group a node type, with an edge to each member
    bad.yaml:8:43: unordered edge type 'f' has 9 slots, and the limit is 8; make the group a node type, with an edge to each member
    bad.yaml:10:43: 'ab->ba' is the identity of 'g', which always stays; remove it

ends and keys:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    data:
      types:
        usr: {from: users.csv}
        user: {from: users.csv, key: [site, login], ends: [a]}
        buys: {from: buys.csv, ends: [user], key: id}
        knows: {from: knows.csv, ends: [[site, a], b]}
  messages: |
    bad.yaml:5:5: data names unknown type 'usr'; did you mean 'user'?
    bad.yaml:6:49: 'user' is a node type, which has no ends; give its `key`
    bad.yaml:7:28: 'buys' needs 2 ends, not 1; give a column for each of ['user', 'item']
    bad.yaml:7:42: 'buys' is an edge type, which has no key; give its `ends`
    bad.yaml:8:48: the end ['b'] does not fit the key ['site', 'login'] of 'user'; give as many columns as the key has

feature kind:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    data:
      types:
        item: {from: items.csv, key: id, features: {price: float}}
  messages: |
    bad.yaml:5:56: data.types.item.features.price is 'float'; write 'number' or 'category' or 'text' or 'date' or 'vector', or a mapping with `split: ...`

encoding:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    data: {encoding: ansi-1252, decimal: ';'}
  messages: |
    bad.yaml:3:8: unknown encoding 'ansi-1252'; use a name that Python knows, such as utf-8, utf-16 or cp1252
    bad.yaml:3:38: data.decimal is ';'; write '.' or ','

label is a feature:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    data:
      types:
        item: {from: items.csv, key: id, features: {Kind: category}}
    task: {predict: class, target: item, column: kind}
  messages: |
    bad.yaml:6:38: the label 'kind' is also a feature of 'item', so the model would be given the answer; take it out of data.types.item.features

label is a foreign key:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    data:
      types:
        item: {from: items.csv, key: id}
        buys: {from: items.csv, ends: [buyer, id]}
    task: {predict: class, target: item, column: buyer}
  messages: |
    bad.yaml:7:38: the label 'buyer' is also an end of 'buys', so the model would be given the answer; take it out of data.types.buys.ends

unknown target:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    task: {predict: class, target: items}
  messages: |
    bad.yaml:3:24: the task's target 'items' is no type; did you mean 'item'?

link of a node type:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    task: {predict: link, target: user}
  messages: |
    bad.yaml:3:23: links are predicted for an edge type; set `target` to one, such as 'buys'

link with a label:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    task: {predict: link, target: knows, column: since, corrupt: user}
  messages: |
    bad.yaml:3:38: a link has no label column; remove `column`
    bad.yaml:3:53: 'knows' has several 'user' slots; use one of '0', '1'

link keys elsewhere:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    task: {predict: class, target: user, negatives: random}
  messages: |
    bad.yaml:3:38: 'negatives' is only for `predict: link`; remove it

split:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    task: {predict: class, target: user, split: {valid: 0.5, test: 0.5, by: time, folds: 5}}
  messages: |
    bad.yaml:3:38: `valid` and `test` add up to 1; leave some rows for training
    bad.yaml:3:79: the split has both 'by' and 'folds'; keep one

split in percent:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    task: {predict: class, target: user, split: {test: 20}}
  messages: |
    bad.yaml:3:52: task.split.test is '20'; write a number that is at least 0 and below 1

split by no time:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    data:
      types:
        buys: {from: buys.csv, ends: [u, i]}
    task: {predict: link, target: buys, split: {by: time}}
  messages: |
    bad.yaml:6:45: the split is by time, but no type has one; add `time: COLUMN` in data.types

numbers:
  blueprint: |
    nodes: [user, item]
    edges: {buys: [user, item], knows: [user, user]}
    operators:
      max_shared: 1.5
      max_operators: 500.000
      diagonals: maybe
  messages: |
    bad.yaml:4:15: operators.max_shared is '1.5'; write a whole number that is at least 0
    bad.yaml:5:18: operators.max_operators is '500.000', which is ambiguous; write it without a point
    bad.yaml:6:14: operators.diagonals is 'maybe'; write true or false

independent mistakes:
  blueprint: |
    nodes: [user, item]
    edges:
      buys: [user, iten]
      knows: {nodes: [user, user], symetric: true}
    task: {predict: links, target: buys}
    train: {widht: 8}
  messages: |
    bad.yaml:3:16: edge type 'buys' names unknown node type 'iten'; did you mean 'item'?
    bad.yaml:4:32: unknown key 'symetric' in edges.knows; did you mean 'symmetric'?
    bad.yaml:5:17: task.predict is 'links'; write 'class' or 'multilabel' or 'number' or 'link'
    bad.yaml:6:9: unknown key 'widht' in train; did you mean 'width'?
