# The Chinook music store (Luis Rocha): a track's genre, on albums that training has no label for.
nodes: [track, album, artist, playlist, invoice, customer]
edges:
  on_album: [track, album]
  by_artist: [album, artist]
  lists: [playlist, track]
  sells: [invoice, track]
  billed_to: [invoice, customer]
data:
  types:
    track:
      from: Track
      key: TrackId
      features:
        Composer: text
        MediaTypeId: category
        Milliseconds: number
        Bytes: number
        UnitPrice: number
    on_album: {from: Track, ends: [TrackId, AlbumId]}
    by_artist: {from: Album, ends: [AlbumId, ArtistId]}
    lists: {from: PlaylistTrack, ends: [PlaylistId, TrackId]}
    sells: {from: InvoiceLine, ends: [InvoiceId, TrackId]}
    billed_to: {from: Invoice, ends: [InvoiceId, CustomerId]}
task: {predict: class, target: track, column: GenreId, split: {group: AlbumId}}
train:
  width: 32
  layers: 3
  dropout: 0.1
  lr: 0.02
  epochs: 60
  patience: 20
  stop_on: metric
  input_dropout: 0.5
  weight_decay: 0.0001
  averaging: 0.8
  embedding_degree: 2
  feed: 0.3
  paths: 0
