package shunt;

/**
 * Nodes by number, chained through the nodes themselves. A HashMap would add two objects to each,
 * and with many small files the collector's copying of those is the bridge's largest cost.
 */
final class NodeTable {
  private Node[] buckets = new Node[64];
  private int count;

  /** Null if there is none. */
  Node get(long number) {
    Node node = buckets[bucket(number)];
    while (node != null && node.number != number) {
      node = node.nextInBucket;
    }
    return node;
  }

  void add(Node node) {
    if (++count > buckets.length) {
      Node[] old = buckets;
      buckets = new Node[old.length * 2];
      for (Node moving : old) {
        while (moving != null) {
          Node next = moving.nextInBucket;
          insert(moving);
          moving = next;
        }
      }
    }
    insert(node);
  }

  void remove(Node node) {
    int bucket = bucket(node.number);
    if (buckets[bucket] == node) {
      buckets[bucket] = node.nextInBucket;
    } else {
      Node before = buckets[bucket];
      while (before.nextInBucket != node) {
        before = before.nextInBucket;
      }
      before.nextInBucket = node.nextInBucket;
    }
    count--;
  }

  private void insert(Node node) {
    int bucket = bucket(node.number);
    node.nextInBucket = buckets[bucket];
    buckets[bucket] = node;
  }

  private int bucket(long number) {
    int hash = Long.hashCode(number);
    return (hash ^ (hash >>> 12) ^ (hash >>> 24)) & (buckets.length - 1);
  }
}
