# Written by `manage.py flows`.
asyncapi: 3.0.0
info:
  title: Orderbox
  version: '1'
  description: 'A value is JSON, or Avro in Confluent''s framing: a zero byte, the four-byte id of the writer''s schema,
    and the record. A message can arrive twice or out of order, so tell by ce_id and ce_sequence. A message that is tagged
    external is another team''s, and has a format of its own.'
defaultContentType: application/avro
servers:
  kafka:
    host: '{bootstrap}'
    protocol: kafka
    variables:
      bootstrap:
        description: A broker's address.
        default: localhost:9092
    bindings:
      kafka:
        schemaRegistryVendor: confluent
channels:
  customer:
    address: outbox.event.customer
    messages:
      CustomerErased:
        $ref: '#/components/messages/customer.CustomerErased'
  order:
    address: outbox.event.order
    messages:
      OrderCancelled:
        $ref: '#/components/messages/order.OrderCancelled'
      OrderConfirmed:
        $ref: '#/components/messages/order.OrderConfirmed'
      OrderCreated:
        $ref: '#/components/messages/order.OrderCreated'
      OrderShipped:
        $ref: '#/components/messages/order.OrderShipped'
  payment:
    address: outbox.event.payment
    messages:
      PaymentAuthorized:
        $ref: '#/components/messages/payment.PaymentAuthorized'
      PaymentCaptureFailed:
        $ref: '#/components/messages/payment.PaymentCaptureFailed'
      PaymentCaptured:
        $ref: '#/components/messages/payment.PaymentCaptured'
      PaymentFailed:
        $ref: '#/components/messages/payment.PaymentFailed'
      PaymentRefundFailed:
        $ref: '#/components/messages/payment.PaymentRefundFailed'
      PaymentRefunded:
        $ref: '#/components/messages/payment.PaymentRefunded'
      PaymentRequested:
        $ref: '#/components/messages/payment.PaymentRequested'
      PaymentVoided:
        $ref: '#/components/messages/payment.PaymentVoided'
  payment_command:
    address: outbox.event.payment_command
    messages:
      CapturePayment:
        $ref: '#/components/messages/payment_command.CapturePayment'
      RefundPayment:
        $ref: '#/components/messages/payment_command.RefundPayment'
  product:
    address: outbox.event.product
    messages:
      ProductChanged:
        $ref: '#/components/messages/product.ProductChanged'
  reservation:
    address: outbox.event.reservation
    messages:
      InventoryRejected:
        $ref: '#/components/messages/reservation.InventoryRejected'
      InventoryReleased:
        $ref: '#/components/messages/reservation.InventoryReleased'
      InventoryReserved:
        $ref: '#/components/messages/reservation.InventoryReserved'
      InventorySold:
        $ref: '#/components/messages/reservation.InventorySold'
  shipment:
    address: outbox.event.shipment
    messages:
      ShipmentCancelled:
        $ref: '#/components/messages/shipment.ShipmentCancelled'
      ShipmentCreated:
        $ref: '#/components/messages/shipment.ShipmentCreated'
      ShipmentRefused:
        $ref: '#/components/messages/shipment.ShipmentRefused'
  shipment_command:
    address: outbox.event.shipment_command
    messages:
      CancelShipment:
        $ref: '#/components/messages/shipment_command.CancelShipment'
      CreateShipment:
        $ref: '#/components/messages/shipment_command.CreateShipment'
  warehouse.stock-received:
    address: warehouse.stock-received
    description: Another team owns and writes this topic.
    messages:
      StockReceived:
        name: StockReceived
        summary: Goods have arrived at the warehouse.
        tags:
        - name: external
        contentType: application/json
        payload:
          $ref: '#/components/schemas/StockReceived'
operations:
  inventory-cache.receive.product:
    action: receive
    channel:
      $ref: '#/channels/product'
    tags:
    - name: inventory
    messages:
    - $ref: '#/channels/product/messages/ProductChanged'
    bindings:
      kafka:
        groupId:
          type: string
          const: inventory-cache
  inventory-cache.receive.reservation:
    action: receive
    channel:
      $ref: '#/channels/reservation'
    tags:
    - name: inventory
    messages:
    - $ref: '#/channels/reservation/messages/InventoryReleased'
    - $ref: '#/channels/reservation/messages/InventoryReserved'
    - $ref: '#/channels/reservation/messages/InventorySold'
    bindings:
      kafka:
        groupId:
          type: string
          const: inventory-cache
  inventory.receive.customer:
    action: receive
    channel:
      $ref: '#/channels/customer'
    tags:
    - name: inventory
    messages:
    - $ref: '#/channels/customer/messages/CustomerErased'
    bindings:
      kafka:
        groupId:
          type: string
          const: inventory
  inventory.receive.order:
    action: receive
    channel:
      $ref: '#/channels/order'
    tags:
    - name: inventory
    messages:
    - $ref: '#/channels/order/messages/OrderCancelled'
    - $ref: '#/channels/order/messages/OrderCreated'
    - $ref: '#/channels/order/messages/OrderShipped'
    bindings:
      kafka:
        groupId:
          type: string
          const: inventory
  inventory.send.product:
    action: send
    channel:
      $ref: '#/channels/product'
    tags:
    - name: inventory
    messages:
    - $ref: '#/channels/product/messages/ProductChanged'
  inventory.send.reservation:
    action: send
    channel:
      $ref: '#/channels/reservation'
    tags:
    - name: inventory
    messages:
    - $ref: '#/channels/reservation/messages/InventoryRejected'
    - $ref: '#/channels/reservation/messages/InventoryReleased'
    - $ref: '#/channels/reservation/messages/InventoryReserved'
    - $ref: '#/channels/reservation/messages/InventorySold'
  notifications.receive.customer:
    action: receive
    channel:
      $ref: '#/channels/customer'
    tags:
    - name: notifications
    messages:
    - $ref: '#/channels/customer/messages/CustomerErased'
    bindings:
      kafka:
        groupId:
          type: string
          const: notifications
  notifications.receive.order:
    action: receive
    channel:
      $ref: '#/channels/order'
    tags:
    - name: notifications
    messages:
    - $ref: '#/channels/order/messages/OrderCancelled'
    - $ref: '#/channels/order/messages/OrderConfirmed'
    - $ref: '#/channels/order/messages/OrderShipped'
    bindings:
      kafka:
        groupId:
          type: string
          const: notifications
  orders.receive.customer:
    action: receive
    channel:
      $ref: '#/channels/customer'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/customer/messages/CustomerErased'
    bindings:
      kafka:
        groupId:
          type: string
          const: orders
  orders.receive.payment:
    action: receive
    channel:
      $ref: '#/channels/payment'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/payment/messages/PaymentAuthorized'
    - $ref: '#/channels/payment/messages/PaymentCaptureFailed'
    - $ref: '#/channels/payment/messages/PaymentCaptured'
    - $ref: '#/channels/payment/messages/PaymentFailed'
    - $ref: '#/channels/payment/messages/PaymentRefunded'
    - $ref: '#/channels/payment/messages/PaymentVoided'
    bindings:
      kafka:
        groupId:
          type: string
          const: orders
  orders.receive.product:
    action: receive
    channel:
      $ref: '#/channels/product'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/product/messages/ProductChanged'
    bindings:
      kafka:
        groupId:
          type: string
          const: orders
  orders.receive.reservation:
    action: receive
    channel:
      $ref: '#/channels/reservation'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/reservation/messages/InventoryRejected'
    - $ref: '#/channels/reservation/messages/InventoryReserved'
    bindings:
      kafka:
        groupId:
          type: string
          const: orders
  orders.receive.shipment:
    action: receive
    channel:
      $ref: '#/channels/shipment'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/shipment/messages/ShipmentCancelled'
    - $ref: '#/channels/shipment/messages/ShipmentCreated'
    - $ref: '#/channels/shipment/messages/ShipmentRefused'
    bindings:
      kafka:
        groupId:
          type: string
          const: orders
  orders.send.customer:
    action: send
    channel:
      $ref: '#/channels/customer'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/customer/messages/CustomerErased'
  orders.send.order:
    action: send
    channel:
      $ref: '#/channels/order'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/order/messages/OrderCancelled'
    - $ref: '#/channels/order/messages/OrderConfirmed'
    - $ref: '#/channels/order/messages/OrderCreated'
    - $ref: '#/channels/order/messages/OrderShipped'
  orders.send.payment_command:
    action: send
    channel:
      $ref: '#/channels/payment_command'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/payment_command/messages/CapturePayment'
    - $ref: '#/channels/payment_command/messages/RefundPayment'
  orders.send.shipment_command:
    action: send
    channel:
      $ref: '#/channels/shipment_command'
    tags:
    - name: orders
    messages:
    - $ref: '#/channels/shipment_command/messages/CancelShipment'
    - $ref: '#/channels/shipment_command/messages/CreateShipment'
  payments-cache.receive.payment:
    action: receive
    channel:
      $ref: '#/channels/payment'
    tags:
    - name: payments
    messages:
    - $ref: '#/channels/payment/messages/PaymentAuthorized'
    - $ref: '#/channels/payment/messages/PaymentCaptureFailed'
    - $ref: '#/channels/payment/messages/PaymentCaptured'
    - $ref: '#/channels/payment/messages/PaymentFailed'
    - $ref: '#/channels/payment/messages/PaymentRefundFailed'
    - $ref: '#/channels/payment/messages/PaymentRefunded'
    - $ref: '#/channels/payment/messages/PaymentRequested'
    - $ref: '#/channels/payment/messages/PaymentVoided'
    bindings:
      kafka:
        groupId:
          type: string
          const: payments-cache
  payments.receive.customer:
    action: receive
    channel:
      $ref: '#/channels/customer'
    tags:
    - name: payments
    messages:
    - $ref: '#/channels/customer/messages/CustomerErased'
    bindings:
      kafka:
        groupId:
          type: string
          const: payments
  payments.receive.order:
    action: receive
    channel:
      $ref: '#/channels/order'
    tags:
    - name: payments
    messages:
    - $ref: '#/channels/order/messages/OrderCancelled'
    - $ref: '#/channels/order/messages/OrderCreated'
    bindings:
      kafka:
        groupId:
          type: string
          const: payments
  payments.receive.payment_command:
    action: receive
    channel:
      $ref: '#/channels/payment_command'
    tags:
    - name: payments
    messages:
    - $ref: '#/channels/payment_command/messages/CapturePayment'
    - $ref: '#/channels/payment_command/messages/RefundPayment'
    bindings:
      kafka:
        groupId:
          type: string
          const: payments
  payments.send.payment:
    action: send
    channel:
      $ref: '#/channels/payment'
    tags:
    - name: payments
    messages:
    - $ref: '#/channels/payment/messages/PaymentAuthorized'
    - $ref: '#/channels/payment/messages/PaymentCaptureFailed'
    - $ref: '#/channels/payment/messages/PaymentCaptured'
    - $ref: '#/channels/payment/messages/PaymentFailed'
    - $ref: '#/channels/payment/messages/PaymentRefundFailed'
    - $ref: '#/channels/payment/messages/PaymentRefunded'
    - $ref: '#/channels/payment/messages/PaymentRequested'
    - $ref: '#/channels/payment/messages/PaymentVoided'
  shipping.receive.customer:
    action: receive
    channel:
      $ref: '#/channels/customer'
    tags:
    - name: shipping
    messages:
    - $ref: '#/channels/customer/messages/CustomerErased'
    bindings:
      kafka:
        groupId:
          type: string
          const: shipping
  shipping.receive.shipment_command:
    action: receive
    channel:
      $ref: '#/channels/shipment_command'
    tags:
    - name: shipping
    messages:
    - $ref: '#/channels/shipment_command/messages/CancelShipment'
    - $ref: '#/channels/shipment_command/messages/CreateShipment'
    bindings:
      kafka:
        groupId:
          type: string
          const: shipping
  shipping.send.shipment:
    action: send
    channel:
      $ref: '#/channels/shipment'
    tags:
    - name: shipping
    messages:
    - $ref: '#/channels/shipment/messages/ShipmentCancelled'
    - $ref: '#/channels/shipment/messages/ShipmentCreated'
    - $ref: '#/channels/shipment/messages/ShipmentRefused'
  inventory-warehouse.receive.warehouse.stock-received:
    action: receive
    channel:
      $ref: '#/channels/warehouse.stock-received'
    tags:
    - name: inventory
    messages:
    - $ref: '#/channels/warehouse.stock-received/messages/StockReceived'
    bindings:
      kafka:
        groupId:
          type: string
          const: inventory-warehouse
components:
  messages:
    customer.CustomerErased:
      name: CustomerErased
      summary: Each service removes whatever names or locates the customer of these orders. There may be several such
        events.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: CustomerErased
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/CustomerErased/1-bd2b3ccbc066973a.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its customer_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    order.OrderCancelled:
      name: OrderCancelled
      summary: The order will never ship, and whatever is held for it must be let go.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: OrderCancelled
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/OrderCancelled/3-bef02d4505a97a39.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    order.OrderConfirmed:
      name: OrderConfirmed
      summary: The stock is reserved and the payment is authorized.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: OrderConfirmed
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/OrderConfirmed/2-66f388b06cd4293d.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    order.OrderCreated:
      name: OrderCreated
      summary: A customer placed an order. Each SKU is on one line; without an address the order is for collection.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: OrderCreated
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/OrderCreated/2-5f1eb14c3671f957.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    order.OrderShipped:
      name: OrderShipped
      summary: The order is paid for and on its way. One that is for collection has an empty tracking number.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: OrderShipped
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/OrderShipped/2-f249ea956940d388.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentAuthorized:
      name: PaymentAuthorized
      summary: The order's total is held on the customer's card. A total of 0 needs no hold.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentAuthorized
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentAuthorized/1-3b80f50caa793425.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentCaptureFailed:
      name: PaymentCaptureFailed
      summary: The hold is gone, so the customer has not been charged and never will be.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentCaptureFailed
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentCaptureFailed/1-69d8ca67c4dca5f6.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentCaptured:
      name: PaymentCaptured
      summary: The customer has been charged.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentCaptured
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentCaptured/1-135fa316197c1946.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentFailed:
      name: PaymentFailed
      summary: The gateway refused for good, and holds nothing.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentFailed
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentFailed/1-e83ba0627fee058d.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentRefundFailed:
      name: PaymentRefundFailed
      summary: A refund has come back from the customer's bank after `PaymentRefunded`. Payments owes the money again.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentRefundFailed
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentRefundFailed/1-d822bf5441313f82.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentRefunded:
      name: PaymentRefunded
      summary: What was captured has been paid back.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentRefunded
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentRefunded/1-134673910ee6e90b.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentRequested:
      name: PaymentRequested
      summary: The payment is recorded, and the gateway has yet to answer.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentRequested
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentRequested/1-1b5c8966e3d2155c.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment.PaymentVoided:
      name: PaymentVoided
      summary: No money is wanted any more, none was captured, and the gateway holds nothing.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: PaymentVoided
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/PaymentVoided/1-1cdf8f171da009d0.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment_command.CapturePayment:
      name: CapturePayment
      summary: Answered by `PaymentCaptured` or `PaymentCaptureFailed`, unless a cancellation or a refund overtakes it.
      tags:
      - name: command
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: CapturePayment
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/CapturePayment/1-6599a987fdde24f6.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    payment_command.RefundPayment:
      name: RefundPayment
      summary: Hold no money, for good. Answered by `PaymentRefunded`, or by `PaymentVoided` if nothing was captured.
      tags:
      - name: command
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: RefundPayment
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/RefundPayment/1-f59c34b443cd948a.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    product.ProductChanged:
      name: ProductChanged
      summary: A product as it is now. The last two fields let a restored inventory count its stock again.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: ProductChanged
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/ProductChanged/2-76b62588dbe5072f.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its sku.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    reservation.InventoryRejected:
      name: InventoryRejected
      summary: Nothing is set aside, because these products are short.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: InventoryRejected
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/InventoryRejected/1-ae924b95856230c0.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    reservation.InventoryReleased:
      name: InventoryReleased
      summary: What was set aside for a cancelled order is for sale again.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: InventoryReleased
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/InventoryReleased/1-373073d8eccd91b2.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    reservation.InventoryReserved:
      name: InventoryReserved
      summary: Every line of the order is set aside.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: InventoryReserved
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/InventoryReserved/1-4ca74de5461104aa.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    reservation.InventorySold:
      name: InventorySold
      summary: What was set aside for a shipped order has left the shelf.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: InventorySold
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/InventorySold/1-cd7d0daa9e68d6c3.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    shipment.ShipmentCancelled:
      name: ShipmentCancelled
      summary: The carrier was never asked and never will be, so no parcel leaves.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: ShipmentCancelled
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/ShipmentCancelled/1-c3baefabad8a641b.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    shipment.ShipmentCreated:
      name: ShipmentCreated
      summary: The parcel is leaving. An order for collection has an empty tracking number.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: ShipmentCreated
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/ShipmentCreated/1-87524c29496f50ca.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    shipment.ShipmentRefused:
      name: ShipmentRefused
      summary: The carrier refused for good, and no parcel leaves.
      tags:
      - name: event
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: ShipmentRefused
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/ShipmentRefused/1-49fba61aa5e20622.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    shipment_command.CancelShipment:
      name: CancelShipment
      summary: Send no parcel, unless it is too late. The answer is the shipment's outcome, whichever that is.
      tags:
      - name: command
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: CancelShipment
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/CancelShipment/1-be3501a110ee21e4.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
    shipment_command.CreateShipment:
      name: CreateShipment
      summary: Book a parcel. Without an address the order is for collection, and needs no carrier.
      tags:
      - name: command
      headers:
        allOf:
        - $ref: '#/components/schemas/Headers'
        - properties:
            ce_type:
              type: string
              const: CreateShipment
      correlationId:
        location: $message.header#/ce_correlationid
      payload:
        schemaFormat: application/vnd.apache.avro+json;version=1.9.0
        schema:
          $ref: ../contracts/schemas/CreateShipment/1-e990a152870d8020.avsc
      bindings:
        kafka:
          key:
            type: string
            description: Its order_id.
          schemaIdLocation: payload
          schemaIdPayloadEncoding: confluent
          schemaLookupStrategy: RecordNameStrategy
  schemas:
    Headers:
      type: object
      description: CloudEvents' Kafka binding, in binary mode.
      required:
      - ce_specversion
      - ce_id
      - ce_type
      - ce_time
      - ce_source
      - ce_sequence
      - ce_correlationid
      - ce_causationid
      - ce_hops
      - ce_trail
      - content-type
      properties:
        ce_specversion:
          type: string
          description: The version of CloudEvents, 1.0.
        ce_id:
          type: string
          description: The message's UUID. A message that is sent again keeps it.
        ce_type:
          type: string
          description: The message's name.
        ce_time:
          type: string
          description: When it was written, as in RFC 3339.
        ce_source:
          type: string
          description: /AGGREGATE_TYPE/AGGREGATE_ID, percent-encoded.
        ce_sequence:
          type: string
          description: Its number among the messages of its aggregate, from 1, padded with zeros to 20 digits.
        ce_correlationid:
          type: string
          description: The id of the first message of its chain.
        ce_causationid:
          type: string
          description: The id of the message that caused it, or else its own.
        ce_hops:
          type: string
          description: The length of its chain.
        ce_trail:
          type: string
          description: The names of the messages of its chain, separated by spaces.
        content-type:
          type: string
          description: The encoding of the value.
        traceparent:
          type: string
          description: W3C trace context.
    StockReceived:
      title: StockReceived
      description: Goods have arrived at the warehouse.
      type: object
      properties:
        delivery_id:
          anyOf:
          - type: string
          - type: integer
        sku:
          anyOf:
          - type: string
          - type: integer
        quantity:
          type: integer
      required:
      - delivery_id
      - sku
      - quantity
